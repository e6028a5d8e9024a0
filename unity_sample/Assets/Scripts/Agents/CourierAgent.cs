using System;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;

namespace Playbridge.Sample
{
    /// <summary>Runs one errand. The scene decides what happens when a leg is over.</summary>
    public sealed class CourierAgent : Agent
    {
        public Errand Errand { get; private set; }

        public override void Initialize() => Errand = new Errand(UnityEngine.Random.Range);

        public override void OnEpisodeBegin() => Errand.RestartLeg();

        public override void CollectObservations(VectorSensor sensor) => sensor.AddObservation(Errand.Observe());

        public override void OnActionReceived(ActionBuffers actions)
        {
            var (progress, time) = Errand.Move(actions.DiscreteActions[0]);
            this.AddReward("progress", progress);
            this.AddReward("time", time);
        }

        public override void Heuristic(in ActionBuffers actionsOut)
        {
            var (x, z) = ArrowKeys.Read();
            var actions = actionsOut.DiscreteActions;
            actions[0] = Array.IndexOf(Errand.Moves, x != 0 ? (x, 0) : (0, z));
        }
    }
}
